// Lets an OpenMP runtime pin this thread, and then decodes on another that starts with the same pin. Prints how many
// CPUs that pin has, and a line with the CPUs of each of the library's threads.
//
// usage: openmp MODEL RUNTIME [UNUSED_RUNTIME]
#include "check.h"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

static cpu_set_t cpus_of(pid_t thread) {
    cpu_set_t cpus;
    CHECK(sched_getaffinity(thread, sizeof cpus, &cpus) == 0);
    return cpus;
}

// A new thread places itself before it first goes to sleep.
static void wait_until_asleep(pid_t thread) {
    char path[64], state = 0;
    sprintf(path, "/proc/self/task/%d/stat", thread);
    while (state != 'S') {
        FILE * file = fopen(path, "r");
        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
        sched_yield();
    }
}

static void print_workers(void) {
    DIR * threads = opendir("/proc/self/task");
    for (struct dirent * entry; (entry = readdir(threads));) {
        pid_t thread = atoi(entry->d_name);
        if (thread == 0 || thread == getpid() || thread == gettid()) continue;
        wait_until_asleep(thread);
        cpu_set_t cpus = cpus_of(thread);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (CPU_ISSET(cpu, &cpus)) printf("%d ", cpu);
        }
        puts("");
    }
    closedir(threads);
}

static void * work(void * path) {
    cpu_set_t before = cpus_of(0);
    llama_backend_init();
    struct llama_context * ctx = new_context(llama_model_load_from_file(path, llama_model_default_params()), 2);
    CHECK(decode(ctx, 64) == 0);
    cpu_set_t after = cpus_of(0);
    CHECK(CPU_EQUAL(&before, &after));
    printf("%d\n", CPU_COUNT(&before));
    print_workers();
    return NULL;
}

int main(int argc, char ** argv) {
    // As in Python, where each package's runtime is out of the others' sight.
    void * runtime = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
    CHECK(runtime);
    CHECK(((int (*)(void)) dlsym(runtime, "omp_get_num_places"))() >= 0);
    if (argc > 3) CHECK(dlopen(argv[3], RTLD_NOW | RTLD_LOCAL));
    if (getenv("ON_MAIN_THREAD")) return work(argv[1]) != NULL;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argv[1]) == 0 && pthread_join(thread, NULL) == 0);
    return 0;
}
