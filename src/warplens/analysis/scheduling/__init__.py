"""What makes a register safe to use: scoreboards, stall counts and the latencies behind them."""
