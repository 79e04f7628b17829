"""The workflows behind the commands: build, run, calibrate, validate, eval, bench, doctor."""
