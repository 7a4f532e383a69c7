"""The decoder that Llama, Mistral, Qwen, Gemma and Phi share, for formats that hold weights but no graph."""
