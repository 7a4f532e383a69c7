// A plugin for qemu-aarch64. At each getsid call of the guest, it prints how many instructions all threads have run.
#include <inttypes.h>
#include <stdio.h>

// Debian ships no header for plugins.
struct block;
typedef uint64_t plugin;
typedef void call_hook(plugin, unsigned, int64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                       uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin, void (*)(plugin, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_syscall_cb(plugin, call_hook *);
size_t qemu_plugin_tb_n_insns(const struct block *);

int qemu_plugin_version = PLUGIN_VERSION;

enum { GETSID = 156, MOST_THREADS = 256 };

static uint64_t counts[MOST_THREADS];

static void on_run(unsigned thread, void *length) { counts[thread % MOST_THREADS] += (uintptr_t)length; }

static void on_translation(plugin id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void on_call(plugin id, unsigned thread, int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                    uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
    if (number != GETSID) return;
    uint64_t total = 0;
    for (int i = 0; i < MOST_THREADS; i++) total += counts[i];
    fprintf(stderr, "instructions so far: %" PRIu64 "\n", total);
}

int qemu_plugin_install(plugin id, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_call);
    return 0;
}
