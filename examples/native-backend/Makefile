# Needs OpenBLAS (Debian: libopenblas-dev), and a Python that has Ferrule: make PYTHON=/path/to/python
PYTHON ?= python3
CFLAGS ?= -O2 -Wall
LIBRARY := libferrule_blas.so

FERRULE_INCLUDE := $(shell "$(PYTHON)" -c "import ferrule; print(ferrule.get_include())")
BLAS := $(shell pkg-config --cflags --libs openblas 2>/dev/null || echo -lopenblas)

$(LIBRARY): blas.c Makefile
	$(if $(FERRULE_INCLUDE),,$(error $(PYTHON) cannot import ferrule; name one that can with PYTHON=))
	$(CC) $(CFLAGS) -shared -fPIC -fvisibility=hidden -I"$(FERRULE_INCLUDE)" -o $@ blas.c $(LDFLAGS) $(BLAS)

.PHONY: clean
clean:
	rm -f $(LIBRARY)
