"""Language models against llama.cpp and onnxruntime-genai."""
