// Debian 12's Wine lacks this part of Windows, which tokenizers needs.
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(void *bytes, ULONG count);  // RtlGenRandom

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return SystemFunction036(bytes, count); }
