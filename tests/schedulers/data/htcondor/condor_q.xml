<?xml version="1.0"?>
<!DOCTYPE classads SYSTEM "classads.dtd">
<classads>
<c>
    <a n="AcctGroup"><s>physics</s></a>
    <a n="Arguments"><s>--token hunter2</s></a>
    <a n="ClusterId"><i>12</i></a>
    <a n="Cmd"><s>/bin/app</s></a>
    <a n="CpusProvisioned"><i>2</i></a>
    <a n="Environment"><s>KEY=hunter2</s></a>
    <a n="JobBatchName"><s>a "b"},{"ClusterId":99</s></a>
    <a n="JobCurrentStartDate"><i>1798196460</i></a>
    <a n="JobStatus"><i>2</i></a>
    <a n="JobUniverse"><i>5</i></a>
    <a n="MemoryProvisioned"><i>2048</i></a>
    <a n="MyType"><s>Job</s></a>
    <a n="NumJobStarts"><i>1</i></a>
    <a n="Owner"><s>ana</s></a>
    <a n="ProcId"><i>0</i></a>
    <a n="QDate"><i>1798196400</i></a>
    <a n="RemoteHost"><s>slot1_1@cn1</s></a>
    <a n="RemoteSysCpu"><r>5.000000000000000E+00</r></a>
    <a n="RemoteUserCpu"><r>1.000000000000000E+02</r></a>
    <a n="RequestCpus"><i>2</i></a>
    <a n="RequestMemory"><e>ifthenelse(MemoryUsage isnt undefined,MemoryUsage,1)</e></a>
    <a n="ResidentSetSize_RAW"><i>1024</i></a>
    <a n="ServerTime"><i>1798196520</i></a>
</c>
<c>
    <a n="ClusterId"><i>13</i></a>
    <a n="HoldReason"><s>Failed to execute '/bin/app' with arguments --token hunter2</s></a>
    <a n="HoldReasonCode"><i>6</i></a>
    <a n="JobStatus"><i>5</i></a>
    <a n="MyType"><s>Job</s></a>
    <a n="Owner"><s>ben</s></a>
    <a n="ProcId"><i>0</i></a>
    <a n="QDate"><i>1798196410</i></a>
    <a n="RequestCpus"><i>1</i></a>
</c>
</classads>
