"""A library that passes each OpenCL call on to the real loader, counts handles, and fails one call when told to.

Variables make it another driver, in child processes too:

| SHIM_FAILS | The functions that always fail, or that a platform does not find if they are an extension's |
| SHIM_REFUSES | A program does not build if its source or its options hold this text |
| SHIM_CRASHES | A program whose source holds this text ends the process |
| SHIM_102B, say | The answer to that `clGetDeviceInfo` in hexadecimal, or "fails" |
"""

import cffi

from ferrule_opencl.driver import cl, replay
from tests.compiler import build_library

FUNCTIONS = {name: signature for name, (_, signature) in {**cl.REQUIRED, **cl.OPTIONAL}.items()} | replay._KHRONOS
LOOKUP = "clGetExtensionFunctionAddressForPlatform"
_PRELUDE = """
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef void *ptr; typedef uint32_t u32; typedef uint64_t u64;
enum { OUT_OF_RESOURCES = -5, BUILD_PROGRAM_FAILURE = -11, INVALID_VALUE = -30, PROGRAM_SOURCE = 0x1164 };
long calls, fail_at, handles;
const char *called[100000];
static ptr platform;
static void *real(const char *name) {
    static void *loader;
    if (!loader) loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_DEEPBIND);
    ptr found = dlsym(loader, name);
    return found ? found : ((ptr (*)(ptr, const char *))dlsym(loader, LOOKUP))(platform, name);
}
/* An extension's functions must pass through here too, or the handles that they make would go uncounted. */
static ptr own(ptr asked_platform, const char *name) {
    Dl_info self;
    platform = asked_platform;
    dladdr(&platform, &self);
    return dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}
static int always_fails(const char *name) {
    const char *found = strstr(getenv("SHIM_FAILS") ?: "", name);
    return found && (found[strlen(name)] == ' ' || !found[strlen(name)]);
}
static int fails(const char *name) { called[calls % 100000] = name; return ++calls == fail_at || always_fails(name); }
static int holds(ptr program, const char *options, const char *text) {
    static char source[1 << 22];
    int (*ask)(ptr, u32, size_t, ptr, ptr) = real("clGetProgramInfo");
    if (!text) return 0;
    source[0] = 0;
    ask(program, PROGRAM_SOURCE, sizeof source, source, NULL);
    return strstr(source, text) || strstr(options ?: "", text);
}
static const char *answer_to(u32 parameter) {
    char variable[16];
    sprintf(variable, "SHIM_%04X", parameter);
    return getenv(variable);
}
static int give(const char *answer, size_t room, unsigned char *target, size_t *size) {
    if (!strcmp(answer, "fails")) return INVALID_VALUE;
    if (size) *size = strlen(answer) / 2;
    for (size_t i = 0; target && i < room && answer[2 * i]; i++) sscanf(answer + 2 * i, "%2hhx", target + i);
    return 0;
}
"""
_PRETENCES = {
    "clGetDeviceInfo": "if (answer_to(a1)) return give(answer_to(a1), a2, a3, a4);",
    "clBuildProgram": """
        if (holds(a0, a3, getenv("SHIM_CRASHES"))) abort();
        if (holds(a0, a3, getenv("SHIM_REFUSES"))) return BUILD_PROGRAM_FAILURE;""",
}


def _wrapper(name, signature):
    result, _, rest = signature.partition("(")
    types = rest.removesuffix(")").split(", ")
    names = [f"a{index}" for index in range(len(types))]
    forward = f'(({result} (*)({", ".join(types)}))real("{name}"))({", ".join(names)})'
    events = [argument for argument, ctype in zip(names, types) if ctype == "ptr *"]
    gained = f"{events[-1]} != NULL" if name.startswith("clEnqueue") else int(name.startswith(("clCreate", "clRetain")))
    fails = f'fails("{name}")'
    if name == LOOKUP:
        body = f"return {fails} || always_fails(a1) ? NULL : own(a0, a1);"
    elif name.startswith("clRelease") or name == "clFinish":
        # Nobody could free a handle or an array if these did nothing, so they work and then report a failure.
        body = f"int code = {forward}; handles -= {int(name != 'clFinish')}; return {fails} ? OUT_OF_RESOURCES : code;"
    elif result == "int":
        body = f"if ({fails}) return OUT_OF_RESOURCES; {_PRETENCES.get(name, '')}"
        body += f"int code = {forward}; handles += !code && {gained}; return code;"
    else:
        report = f"if ({names[-1]}) *{names[-1]} = OUT_OF_RESOURCES;" if types[-1] == "int *" else ""
        body = f"if ({fails}) {{ {report} return NULL; }}"
        body += f"ptr made = {forward}; handles += made && {gained}; return made;"
    return f"{result} {name}({', '.join(map(' '.join, zip(types, names)))}) {{ {body} }}\n"


class Shim:
    def __init__(self, path):
        source = _PRELUDE + "".join(_wrapper(*item) for item in FUNCTIONS.items())
        self.path = str(build_library(path, source, "-D_GNU_SOURCE", f'-DLOOKUP="{LOOKUP}"', "-ldl"))
        self._ffi = cffi.FFI()
        self._ffi.cdef("extern long calls, fail_at, handles; extern const char *called[100000];")
        self._state = self._ffi.dlopen(self.path)

    def start(self, fail_at=0):
        """Count calls from here, and fail the one with this number. The first is 1."""
        self._state.calls, self._state.fail_at = 0, fail_at

    @property
    def calls(self):
        return [self._ffi.string(self._state.called[index]).decode() for index in range(self._state.calls)]

    @property
    def handles(self):
        return self._state.handles
