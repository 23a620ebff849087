# shellcheck shell=bash
tests/run
