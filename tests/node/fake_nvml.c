/* Stands in for libnvidia-ml under the real nvidia-ml-py. Its machine has three GPUs:
 *
 *   index 0, minor 2: one process, 80% busy, held down by its power cap
 *   index 1, minor 0: shared by three processes, of which one is idle; no ECC
 *   index 2, minor 1: in MIG mode, with one device in its second slot
 *
 * While the file $FAKE_NVML_FAULT exists, its first letter says what goes wrong.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
enum { ALONE = 1, SHARED, PARTITIONED, MIG_DEVICE };
#define GIB (1ULL << 30)

typedef unsigned long long u64;
typedef unsigned long device;
typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, model, subsystem; char id[32]; } pci_info;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } process_use;

static int fault(void) {
    FILE *file = fopen(getenv("FAKE_NVML_FAULT"), "r");
    int letter = file ? fgetc(file) : 0;
    if (file) fclose(file);
    return letter;
}

int nvmlInitWithFlags(unsigned flags) { puts("a driver may print"); fflush(stdout); return fault() == 'u' ? DRIVER_NOT_LOADED : OK; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    if (fault() == 'h') pause();
    if (fault() == 'c') _exit(139);
    *count = 3;
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *gpu) { *gpu = index + 1; return OK; }
int nvmlDeviceGetUUID(device gpu, char *text, unsigned size) {
    snprintf(text, size, gpu == MIG_DEVICE ? "MIG-%lu" : "GPU-%lu", gpu - 1);
    return OK;
}
int nvmlDeviceGetName(device gpu, char *text, unsigned size) { snprintf(text, size, "Fake A100"); return OK; }
int nvmlDeviceGetMinorNumber(device gpu, unsigned *minor) { *minor = (gpu + 1) % 3; return OK; }
int nvmlDeviceGetPciInfo_v3(device gpu, pci_info *pci) { pci->bus = 0x3a + gpu; return OK; }
int nvmlDeviceGetMemoryInfo_v2(device gpu, memory_v2 *memory) {
    memory->total = (gpu == MIG_DEVICE ? 10 : 40) * GIB;
    memory->used = gpu * GIB;
    return OK;
}
int nvmlDeviceGetPowerUsage(device gpu, unsigned *milliwatts) {
    *milliwatts = 250500;
    return gpu == SHARED && fault() == 'l' ? GPU_IS_LOST : OK;
}
int nvmlDeviceGetEnforcedPowerLimit(device gpu, unsigned *milliwatts) { *milliwatts = 300000; return OK; }
int nvmlDeviceGetTemperature(device gpu, unsigned sensor, unsigned *celsius) { *celsius = 61; return OK; }
int nvmlDeviceGetTotalEccErrors(device gpu, unsigned uncorrected, unsigned aggregate, u64 *count) {
    *count = uncorrected && !aggregate ? 2 : 99;
    return gpu == SHARED ? NOT_SUPPORTED : OK;
}
/* Only the older name, as in drivers before 535. Bit 1 is "idle" and bit 4 "power cap". */
int nvmlDeviceGetCurrentClocksThrottleReasons(device gpu, u64 *bits) { *bits = gpu == ALONE ? 4 : 1; return OK; }
int nvmlDeviceGetMigMode(device gpu, unsigned *current, unsigned *pending) {
    *current = *pending = gpu == PARTITIONED;
    return gpu == SHARED ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMaxMigDeviceCount(device gpu, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(device gpu, unsigned index, device *part) {
    *part = MIG_DEVICE;
    return index == 1 ? OK : NOT_FOUND;
}
int nvmlDeviceGetUtilizationRates(device gpu, unsigned *percents) {
    percents[0] = fault() == 'i' ? 0 : 80;
    return gpu >= PARTITIONED ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(device gpu, unsigned *count, process *list) {
    *count = gpu == SHARED ? 3 : 1;
    if (!list) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) list[i] = (process){gpu * 100 + i, i == 2 ? -1ULL : GIB};
    return OK;
}
int nvmlDeviceGetProcessUtilization(device gpu, process_use *list, unsigned *count, u64 since) {
    if (fault() == 'i' || fault() == 'n') return NOT_FOUND; /* the driver's answer when it has no samples */
    *count = 2;
    if (!list) return INSUFFICIENT_SIZE;
    list[0] = (process_use){200, since + 1, 50};
    list[1] = (process_use){201, since + 1, 30};
    return OK;
}

/* Health and activity. Only the first GPU and the MIG device have any, and the second denies its events. */
enum { NO_PERMISSION = 4, TIMEOUT = 10 };
typedef struct { device gpu; u64 type, data; unsigned gpu_instance, compute_instance; } event;
typedef struct { unsigned id, scope; long long time, latency; int type, result; u64 value; } field;
typedef struct { unsigned id; int result; double value; char *names[3]; } metric;
typedef struct { unsigned version, count; long *first, *second; metric metrics[]; } metrics_request;

int nvmlDeviceGetTotalEnergyConsumption(device gpu, u64 *millijoules) {
    *millijoules = 7200500;
    return gpu == ALONE ? OK : NOT_SUPPORTED;
}
int nvmlEventSetCreate(void **set) { *set = malloc(1); return OK; }
int nvmlDeviceRegisterEvents(device gpu, u64 types, void *set) { return gpu == ALONE && types == 8 ? OK : NO_PERMISSION; }
int nvmlEventSetWait_v2(void *set, event *next, unsigned timeout) {
    static const u64 xids[] = {31, 48, 31};
    static int sent;
    if (fault() != 'x' || sent == 3) return TIMEOUT;
    *next = (event){ALONE, 8, xids[sent++]};
    return OK;
}
int nvmlDeviceGetRemappedRows(device gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = 2, *uncorrected = *pending = fault() == 'x', *failed = 0;
    return gpu == ALONE ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetFieldValues(device gpu, int count, field *fields) {
    fields[0].result = gpu == ALONE && fields[0].id == 230 ? OK : NOT_SUPPORTED;
    fields[0].value = fault() == 'x' ? 4 : 0;
    return OK;
}
int nvmlDeviceGetNvLinkState(device gpu, unsigned link, unsigned *active) {
    *active = link != 3;
    return gpu == ALONE && link < 4 ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetNvLinkErrorCounter(device gpu, unsigned link, unsigned counter, u64 *count) {
    *count = counter == 1 ? link == 3 : 10;
    return counter < 3 ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetPcieReplayCounter(device gpu, unsigned *count) { *count = 5; return gpu == ALONE ? OK : NO_PERMISSION; }
int nvmlDeviceGetCurrPcieLinkWidth(device gpu, unsigned *lanes) { *lanes = 8; return gpu == ALONE ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMaxPcieLinkWidth(device gpu, unsigned *lanes) { *lanes = 16; return gpu == ALONE ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetGpuInstanceId(device gpu, unsigned *id) { *id = 5; return OK; }
int nvmlGpmQueryDeviceSupport(device gpu, unsigned *support) { support[1] = gpu != SHARED; return OK; }
int nvmlGpmSampleAlloc(long **sample) { *sample = calloc(1, sizeof(long)); return OK; }
static long samples_taken;
int nvmlGpmSampleGet(device gpu, long *sample) { *sample = ++samples_taken; return gpu == ALONE ? OK : NOT_SUPPORTED; }
int nvmlGpmMigSampleGet(device gpu, unsigned instance, long *sample) {
    *sample = ++samples_taken;
    return gpu == PARTITIONED && instance == 5 ? OK : NOT_SUPPORTED;
}
/* Each metric is five times its id, provided that the older sample comes first. */
int nvmlGpmMetricsGet(metrics_request *request) {
    for (unsigned i = 0; i < request->count; i++) request->metrics[i].value = 5.0 * request->metrics[i].id;
    return 0 < *request->first && *request->first < *request->second ? OK : NOT_FOUND;
}
