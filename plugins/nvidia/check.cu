// Runs a kernel on each GPU, and reads its result back. The argument is how many there must be.
#include <cstdio>
#include <cstdlib>

__global__ void square(int *value) { *value *= *value; }

static void require(cudaError_t status, const char *what) {
    if (status == cudaSuccess) return;
    printf("%s: %s (error %d)\n", what, cudaGetErrorString(status), status);
    exit(1);
}

int main(int argc, char **argv) {
    int count = 0, wrong = 0;
    require(cudaGetDeviceCount(&count), "counting GPUs");
    for (int gpu = 0; gpu < count; gpu++) {
        int value = 7, *copy;
        require(cudaSetDevice(gpu), "choosing a GPU");
        require(cudaMalloc(&copy, sizeof value), "allocating");
        require(cudaMemcpy(copy, &value, sizeof value, cudaMemcpyHostToDevice), "copying in");
        square<<<1, 1>>>(copy);
        require(cudaGetLastError(), "starting a kernel");
        require(cudaMemcpy(&value, copy, sizeof value, cudaMemcpyDeviceToHost), "copying out");
        wrong += value != 49;
    }
    printf("CUDA sees %d GPU(s), of which %d gave a wrong result\n", count, wrong);
    return argc != 2 || count != atoi(argv[1]) || wrong;
}
