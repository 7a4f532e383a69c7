"""What Python has no call for on Windows. These modules import anywhere, and work only there."""
