from tests.nnapi.standin import build

print(build())
