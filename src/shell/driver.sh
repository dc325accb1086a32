# shellcheck shell=sh disable=SC1001,SC2016,SC2154
# The session's side of src/shell/script.rs, for a plain sh, which can't list its functions.

__pg_end() {
    __pg_status=${__pg_status:-$?} __pg_sound=''
    set +evx
    \command test -z "${__pg_back-}" || \command cd "$__pg_back" || :
    __pg_back=
    { __pg_sound=1; } </dev/null >/dev/null 2>&1
    \command printf '\0%s:%s:%s:%s\0' "$1" "$__pg_status" "$__pg_sound" "${PWD-}"
}

__pg_save() {
    set +evx
    {
        set
        export -p
        \command printf 'cd "${__pg_back:-$PWD}"\numask '
        \command umask
    } >|"$__pg_state"
}

trap __pg_save EXIT
