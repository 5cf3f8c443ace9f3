#!/usr/bin/env bash
# A Ray head on this machine, with token authentication. It runs until you end it with Ctrl-C.
set -euo pipefail

[ -f ~/.ray/auth_token ] || ray get-auth-token --generate >/dev/null
exec ray start --head --block --disable-usage-stats "$@"
