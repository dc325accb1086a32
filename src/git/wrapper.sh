# shellcheck shell=sh disable=SC2154,SC3013 # Every sh in use has `-ef`.
# Stands before git on a session's PATH. It runs inside the sandbox and enforces nothing: it keeps
# git from misreading what the sandbox leaves out. src/git/wrapper.rs defines above this line:
#   with_hidden_names CMD...   runs CMD with an `-x NAME` for each name that the policy may hide
#   is_partial_root DIR        whether DIR is a root whose repository lies above it, out of sight

git='' rest=$PATH:
while [ -z "$git" ] && [ -n "$rest" ]; do
    folder=${rest%%:*} rest=${rest#*:}
    [ -f "$folder/git" ] && [ -x "$folder/git" ] && ! [ "$folder/git" -ef "$0" ] && git=$folder/git
done
[ -n "$git" ] || { echo 'git: command not found' >&2; exit 127; }

# Splits the arguments: git's own options (as references, for eval), the command, its last operand.
options='' command='' operand='' directory=. previous='' position=0
for argument; do
    position=$((position + 1))
    case $command:$previous:$argument in
        :-C:/*) directory=$argument ;;
        :-C:*) directory=$directory/$argument ;;
        :-c:* | :--git-dir:* | :--work-tree:* | :--namespace:* | :--config-env:*) ;;
        init:-b:* | init:--initial-branch:* | init:--template:* | init:--*-format:*) ;;
        *) case $argument in
            -*) ;;
            *) if [ -z "$command" ]; then command=$argument; else operand=$argument; fi ;;
        esac ;;
    esac
    [ -n "$command" ] || options="$options \"\${$position}\""
    previous=$argument
done

# Agents and project generators answer "not a git repository" with a bare `git init`.
if [ "$command" = init ] && (
    cd "$directory" && cd -P "${operand:-.}" || exit
    until [ -e .git ] || is_partial_root . || [ -n "$operand" ] || [ . -ef .. ]; do cd -P .. || exit; done
    ! [ -e .git ] && is_partial_root .
) 2>/dev/null; then
    echo "playground: this folder is part of a repository that lies above the root, and a new one" \
        "would hide it from the user's git. To use git here, the user grants the folder that holds" \
        "the repository. If a separate repository is really meant, run $git init." >&2
    exit 128
fi

# These don't compare the work tree with the index, or are meant to change how it is compared.
case $command in
    '' | branch | cat-file | clone | config | fetch | for-each-ref | help | init | log | ls-* | push | \
        remote | rev-list | rev-parse | rm | show | sparse-checkout | tag | update-index | version)
        exec "$git" "$@" ;;
esac
newline='
'
found=$(eval "\"\$git\" $options rev-parse --show-toplevel --absolute-git-dir" 2>/dev/null </dev/null)
top=${found%"$newline"*} git_dir=${found#*"$newline"}
if [ -n "${GIT_INDEX_FILE-}" ] || [ "$top" = "$found" ] || ! [ -w "$git_dir" ]; then
    exec "$git" "$@"
fi

in_repository() {
    "$git" -C "$top" --git-dir="$git_dir" --work-tree=. -c core.quotePath=false \
        -c core.hooksPath=/dev/null "$@" 2>/dev/null
}

# The tracked files that are masked, or lie in a masked folder, and that git would look at.
masked() {
    with_hidden_names in_repository ls-files -t --cached --ignored | while IFS= read -r line; do
        path=$top/${line#H }
        until [ -e "$path" ] || [ -z "$path" ]; do path=${path%/*}; done
        [ "$line" = "${line#H }" ] || [ -r "$path" ] || printf '%s\n' "${line#H }"
    done
}

# Sets or clears the flag on these paths. Another git may hold index.lock for a moment.
flag() {
    [ -n "$2" ] || return 0
    for pause in 0.02 0.05 0.1 0.3 0.5; do
        printf '%s\n' "$2" | in_repository update-index "$1" --stdin && return
        sleep "$pause"
    done
    return 1
}

# Git takes a mask for a changed file that it can't read, and `add -A` and `stash` stop there. So
# masked files get the skip-worktree flag, for this one command: the index is the user's too. They
# are listed in $record first, so that the next command clears them if this one is killed.
record=$git_dir/playground-skip-worktree
[ -e "$record" ] || [ -n "$(masked </dev/null)" ] || exec "$git" "$@"
trap : HUP INT QUIT TERM
# Commands that overlap share this lock, and the last to end clears the flags.
exec 9<"$git_dir"
flock -s 9 2>/dev/null
paths=$(masked </dev/null)
[ -z "$paths" ] || { printf '%s\n' "$paths" >>"$record" && flag --skip-worktree "$paths"; }

"$git" "$@" 9<&-
status=$?

flock -u 9 2>/dev/null
flock -xn 9 2>/dev/null
if [ $? != 1 ] && [ -e "$record" ]; then
    paths=$(in_repository ls-files -t </dev/null | sed -n 's/^S //p' | grep -Fxf "$record")
    flag --no-skip-worktree "$paths" && rm -f "$record"
fi
exit "$status"
