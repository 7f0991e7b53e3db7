// Preloaded under stock tools that run on upstream's library. They print through a thread that nothing waits for at
// exit, so the end of their output would now and then be lost.
struct common_log;

// Weak, since not every tool has the logger.
__attribute__((weak)) common_log * common_log_main();
__attribute__((weak)) void common_log_pause(common_log * log);

__attribute__((destructor)) static void drain() {
    if (common_log_main && common_log_pause) common_log_pause(common_log_main());
}
