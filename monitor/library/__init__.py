"""The Python library. Users reach its names through `import monitor`."""
