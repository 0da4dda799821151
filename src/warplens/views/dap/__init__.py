"""A server for the Debug Adapter Protocol, through which editors drive the debugger."""
