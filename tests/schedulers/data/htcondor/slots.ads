MyType = "Machine"
Name = "slot1@cn1"
Machine = "cn1"
SlotType = "Partitionable"
State = "Unclaimed"
Cpus = 6
Memory = 14336
TotalCpus = 8.0
TotalMemory = 16384
TotalLoadAvg = 1.75
OpSys = "LINUX"
Arch = "X86_64"

MyType = "Machine"
Name = "slot1_1@cn1"
Machine = "cn1"
SlotType = "Dynamic"
State = "Claimed"
Cpus = 2
Memory = 2048
TotalCpus = 8.0
TotalMemory = 16384
TotalLoadAvg = 1.75
OpSys = "LINUX"
Arch = "X86_64"

