#!/bin/bash
# In the guest of ../compile.sh: builds the image from the sources, and runs it.
# shellcheck source=tests/guests/inside/claims.sh
source ./claims.sh

tar -cC images . | podman load
cd source
podman build -f deploy/Containerfile -t playground .

says 1 "only with \`--policy no-namespaces\`" podman run --rm playground
read -ra options < <(fix_for "full isolation")
says 0 "yes  drafts" podman run --rm "${options[@]}" -v playground:/var/lib/playground playground
echo ALL PASSED
