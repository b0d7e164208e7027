/* A stand-in for the driver's libnvidia-ml.so.1. PRETENDED_GPUS has a letter for each GPU:
   d, x, p  in the default, exclusive-process or prohibited mode
   m        split by MIG, with devices in the first and the last of three places
   L, U     lost, which shows when its handle or its UUID is asked for */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, GPU_IS_LOST = 15 };
typedef struct { unsigned gpu; int place; } Device;

static char letter(Device *device) { return getenv("PRETENDED_GPUS")[device->gpu]; }

static Device *make(unsigned gpu, int place) {
    Device *device = malloc(sizeof *device);
    *device = (Device){gpu, place};
    return device;
}

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = strlen(getenv("PRETENDED_GPUS"));
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, Device **device) {
    *device = make(gpu, -1);
    return letter(*device) == 'L' ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetUUID(Device *device, char *uuid, unsigned size) {
    snprintf(uuid, size, device->place < 0 ? "GPU-%u" : "MIG-%u-%d", device->gpu, device->place);
    return letter(device) == 'U' ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetComputeMode(Device *device, unsigned *mode) {
    *mode = letter(device) == 'x' ? 3 : letter(device) == 'p' ? 2 : 0;
    return OK;
}

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return letter(device) == 'm' ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) {
    *count = 3;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned place, Device **part) {
    *part = make(device->gpu, place);
    return place == 1 ? NOT_FOUND : OK;
}
