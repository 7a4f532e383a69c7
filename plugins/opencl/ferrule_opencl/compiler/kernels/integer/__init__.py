"""The kernels of an `IntegerLayer`. Their loops multiply bytes as they are stored, and leave zero points for the end:

    sum of (x - zx)(w - zw)  =  sum of xw  -  zw * sum of x  -  zx * sum of (w - zw)

The last sum is known ahead of time. The one before it is taken only if some `zw` is not 0. Padding holds `zx`.

| Module | Job |
|---|---|
| `grids` | The input's words and zero point, and the way from exact sums to results |
| `operands`, `sums` | A product's operands as words, and its sums |
| `direct`, `tensor` | The variants of the product's cores of those names |
| `depthwise` | Depthwise convolution |
| `dynamic` | Quantising an input to the range that it turns out to have |
"""
