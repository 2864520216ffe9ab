MyType = "Job"
ClusterId = 12
ProcId = 0
JobStatus = 2
JobUniverse = 5
Owner = "ana"
AcctGroup = "physics"
JobBatchName = "a \"b\"},{\"ClusterId\":99"
Cmd = "/bin/app"
Arguments = "--token hunter2"
Environment = "KEY=hunter2"
QDate = 1798196400
JobCurrentStartDate = 1798196460
ServerTime = 1798196520
NumJobStarts = 1
RequestCpus = 2
RequestMemory = ifthenelse(MemoryUsage =!= undefined,MemoryUsage,1)
CpusProvisioned = 2
MemoryProvisioned = 2048
RemoteHost = "slot1_1@cn1"
RemoteUserCpu = 100.0
RemoteSysCpu = 5.0
ResidentSetSize_RAW = 1024

MyType = "Job"
ClusterId = 13
ProcId = 0
JobStatus = 5
Owner = "ben"
QDate = 1798196410
RequestCpus = 1
HoldReasonCode = 6
HoldReason = "Failed to execute '/bin/app' with arguments --token hunter2"
