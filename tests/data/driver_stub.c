/* Stands in for libcuda and NVML.

   STUB, STUB_NVML   how each starts: an error number, "hang", "crash", "messy", or "0" for success
   STUB_GPU          the GPUs, such as "90 H100;70 V100"
   STUB_CUDA         the driver's CUDA, such as 12040
   STUB_DRIVER       its version
   STUB_MIG          "slice" or "empty" turns MIG on */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct gpu { char *name; int capability; } gpus[16];
static int found, visible[16], offered;

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static void stall(void) { sleep(60); }

static int start(const char *mode) {
    if (!strcmp(mode, "hang")) stall();
    if (!strcmp(mode, "crash")) *(volatile int *)0 = 0;
#ifndef _WIN32
    if (!strcmp(mode, "messy")) { /* Half a line, a helper that keeps the pipe, and no clean exit. */
        if (write(1, "{\"\xff", 3) && !fork()) _exit(sleep(20));
        atexit(stall);
    }
#endif
    char *list = strdup(setting("STUB_GPU", "70 Tesla V100-SXM2-32GB;120 NVIDIA GeForce RTX 5090"));
    found = 0;
    for (char *entry = strtok(list, ";"); entry; entry = strtok(NULL, ";"))
        if ((gpus[found].capability = strtol(entry, &entry, 10))) gpus[found++].name = entry + 1;
    return atoi(mode);
}

int cuInit(unsigned flags) {
    int status = start(setting("STUB", "0"));
    char *mask = strdup(setting("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")), *end;
    for (char *entry = strtok(mask, ","); entry; entry = strtok(NULL, ",")) {
        int index = strtol(entry, &end, 10);
        if (end == entry || index < 0 || index >= found) break;
        visible[offered++] = index;
    }
    return status ? status : !offered || !strcmp(setting("STUB_MIG", ""), "empty") ? 100 : 0;
}
int cuDriverGetVersion(int *version) { *version = atoi(setting("STUB_CUDA", "13000")); return 0; }
int cuDeviceGetCount(int *count) { *count = offered; return 0; }
int cuDeviceGet(int *device, int index) { *device = visible[index]; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "%s%s", gpus[device].name, getenv("STUB_MIG") ? " MIG 1g.10gb" : "");
    return 0;
}
int cuDeviceGetAttribute(int *value, int key, int device) {
    if (key != 75 && key != 76) return 1;
    *value = key == 75 ? gpus[device].capability / 10 : gpus[device].capability % 10;
    return 0;
}

int nvmlInit_v2(void) { return start(setting("STUB_NVML", "0")); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "%s", setting("STUB_DRIVER", "580.95.05"));
    return 0;
}
int nvmlDeviceGetCount_v2(unsigned *count) { *count = found; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **gpu) { *gpu = gpus + index; return 0; }
int nvmlDeviceGetName(struct gpu *gpu, char *name, unsigned size) {
    snprintf(name, size, "%s", gpu->name);
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor) {
    *major = gpu->capability / 10;
    *minor = gpu->capability % 10;
    return 0;
}
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *current, unsigned *pending) {
    if (!getenv("STUB_MIG")) return 3;
    *current = *pending = 1;
    return 0;
}
