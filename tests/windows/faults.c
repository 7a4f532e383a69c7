// A DLL that answers, hangs or crashes when asked to. With NEEDY, one that needs it.
#include <windows.h>

#if defined(NEEDY)
__declspec(dllimport) int answer(void);
__declspec(dllexport) int ask(void) { return answer(); }
#else
__declspec(dllexport) int answer(void) { return 42; }
__declspec(dllexport) void hang(void) { Sleep(INFINITE); }

static DWORD WINAPI write_to(void *address) { return *(volatile int *)address = 1; }

// On a thread of its own, as in a driver. ctypes would catch it on the caller's.
__declspec(dllexport) void crash(void) { WaitForSingleObject(CreateThread(NULL, 0, write_to, NULL, 0, NULL), INFINITE); }
#endif
