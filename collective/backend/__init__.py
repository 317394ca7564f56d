"""The process group: threads, sockets and tensors."""
