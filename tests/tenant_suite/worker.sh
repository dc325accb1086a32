#!/bin/bash
# A stand-in MCP server. Its one tool evaluates `script`, which must need no JSON escape.
echo "$PLAYGROUND_TENANT" >>starts
echo "worker's own log" >&2
[ -e broken ] && exit 3

exec 9>&2
has_id='"id":([^,}]+)'
has_script='"script":"([^"]*)"'
while IFS= read -r line; do
    [[ $line =~ $has_id ]] || continue
    id=${BASH_REMATCH[1]}
    if [[ $line =~ $has_script ]]; then
        eval "${BASH_REMATCH[1]}" >/tmp/output 2>&1 </dev/null
        result='{"content":[{"type":"text","text":"'$(tr '\n"' '  ' </tmp/output)'"}]}'
    else
        result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'
        result+='"serverInfo":{"name":"stand-in","version":"1"}}'
    fi
    echo '{"jsonrpc":"2.0","id":'"$id"',"result":'"$result"'}'
done
# As some real servers do, it takes no notice of the end of its input.
[ -e stubborn ] && exec sleep 300
