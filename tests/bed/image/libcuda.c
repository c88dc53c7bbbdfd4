/* Stand-in for the driver's libcuda. A line "FUNCTION=CODE" in /run/cuda-errors fails that function: on the last GPU,
   if it acts on one. Each GPU that is opened is noted in /run/cuda-opened. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int is_initialized, current = -1;
static unsigned char memory;

static int count(void) {
    int found = 0;
    char line[256];
    FILE *file = fopen("/var/lib/bed/gpus", "r");
    while (file && fgets(line, sizeof line, file)) found += strchr(line, ',') != NULL;
    if (file) fclose(file);
    return found;
}

static int failure(const char *function) {
    int code = 0;
    char line[256];
    size_t length = strlen(function);
    FILE *file = fopen("/run/cuda-errors", "r");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, function, length) && line[length] == '=') code = atoi(line + length + 1);
    if (file) fclose(file);
    return code;
}

static int on_gpu(const char *function, int gpu) {
    if (!is_initialized) return 3;
    if (gpu < 0 || gpu >= count()) return gpu == -1 ? 201 : 101;
    return gpu == count() - 1 ? failure(function) : 0;
}

int cuGetErrorName(int code, const char **name) {
    switch (code) {
    case 2: *name = "CUDA_ERROR_OUT_OF_MEMORY"; return 0;
    case 3: *name = "CUDA_ERROR_NOT_INITIALIZED"; return 0;
    case 46: *name = "CUDA_ERROR_DEVICE_UNAVAILABLE"; return 0;
    case 100: *name = "CUDA_ERROR_NO_DEVICE"; return 0;
    case 101: *name = "CUDA_ERROR_INVALID_DEVICE"; return 0;
    case 201: *name = "CUDA_ERROR_INVALID_CONTEXT"; return 0;
    case 214: *name = "CUDA_ERROR_ECC_UNCORRECTABLE"; return 0;
    case 802: *name = "CUDA_ERROR_SYSTEM_NOT_READY"; return 0;
    case 803: *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"; return 0;
    case 999: *name = "CUDA_ERROR_UNKNOWN"; return 0;
    default: *name = NULL; return 1;
    }
}

int cuInit(unsigned flags) {
    int code = flags ? 1 : count() ? failure("cuInit") : 100;
    is_initialized = !code;
    return code;
}

int cuDeviceGetByPCIBusId(int *gpu, const char *address) {
    unsigned slot = 0;
    if (sscanf(address, "%*x:%*x:%x.%*x", &slot) != 1) return 1;
    *gpu = slot - 0x10;
    return on_gpu(__func__, *gpu);
}

int cuDevicePrimaryCtxRetain(long *context, int gpu) {
    FILE *file = fopen("/run/cuda-opened", "a");
    if (file) fprintf(file, "%d\n", gpu), fclose(file);
    *context = 0x7f0000000000 + gpu;
    return on_gpu(__func__, gpu);
}

int cuCtxSetCurrent(long context) { return on_gpu(__func__, current = context >> 40 == 0x7f ? context & 0xff : -1); }
int cuMemAlloc_v2(unsigned long long *address, size_t size) { return *address = 0x7e0000000000, on_gpu(__func__, current); }

int cuMemsetD8_v2(unsigned long long address, unsigned char value, size_t size) {
    memory = value;
    return address == 0x7e0000000000 ? on_gpu(__func__, current) : 1;
}

int cuMemcpyDtoH_v2(void *to, unsigned long long address, size_t size) {
    memset(to, memory ^ on_gpu("flip-bits", current), size);
    return address == 0x7e0000000000 ? on_gpu(__func__, current) : 1;
}

int cuDevicePrimaryCtxRelease_v2(int gpu) { return current = -1, on_gpu(__func__, gpu); }
