"""Compile hot regions in other processes while their kernel goes on. The code arrives in the cache."""
