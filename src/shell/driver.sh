# shellcheck shell=sh disable=SC1001,SC2016,SC2154
# The session's side of src/shell/script.rs, for a plain sh, which can't list its functions.

__pg_end() {
    __pg_status=${__pg_status:-$?} __pg_usable=''
    set +evx
    __pg_allow_writes
    \command test -z "${__pg_back-}" || \command cd "$__pg_back" || :
    __pg_back=
    { __pg_usable=1; } </dev/null >/dev/null 2>&1
    \command printf '\0%s:%s:%s:%s\0' "$1" "$__pg_status" "$__pg_usable" "${PWD-}"
}

# shellcheck disable=SC3045 # Every sh in use has -S and -H.
__pg_forbid_writes() {
    __pg_forbidden=1
    trap '' XFSZ
    \command ulimit -S -f 0
}

# shellcheck disable=SC3045
__pg_allow_writes() {
    \command test -n "${__pg_forbidden-}" || return 0
    __pg_forbidden=
    \command ulimit -S -f "$(\command ulimit -H -f)"
    trap - XFSZ
}

__pg_save() {
    set +evx
    __pg_allow_writes
    {
        set
        export -p
        \command printf 'cd "${__pg_back:-$PWD}"\numask '
        \command umask
    } >|"$__pg_state"
}

trap '\command test -e "$__pg_state.$$" || __pg_save' EXIT
