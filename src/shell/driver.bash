# shellcheck shell=bash disable=SC1001,SC2016,SC2034,SC2154
# The session's side of src/shell/script.rs, for bash. Standard output is the provider's socket.

# Reports on a command as NUL nonce:status:usable:directory NUL.
# Bash copies a function to call it, so the usual way to the report is kept short.
__pg_end() {
    __pg_status=${__pg_status:-$?} __pg_busy=''
    # A command that can't have broken the shell, and succeeded, skips the check for speed.
    # The next save of the state runs it.
    if [[ ${2-}$__pg_status${__pg_back-} == harmless0 ]]; then
        \builtin printf '\0%s:0:1:%s\0' "$1" "${PWD-}"
        __pg_tidy
    else
        __pg_check "$1"
    fi
}

# These would end the shell, or echo our own lines, so they last for one command.
__pg_tidy() {
    \builtin set +evx
    \builtin unset PROMPT_COMMAND TMOUT
    PS0='' PS1='' PS2=''
}

# Reports after trying whether the next command could be started. Not after `ulimit -n 3`, say.
__pg_check() {
    __pg_tidy
    __pg_allow_writes
    [[ -z ${__pg_back-} ]] || \builtin cd "$__pg_back" || \builtin :
    __pg_back='' __pg_usable=''
    { \builtin . /dev/null && __pg_usable=1; } </dev/null >/dev/null 2>&1
    \builtin printf '\0%s:%s:%s:%s\0' "$1" "$__pg_status" "$__pg_usable" "${PWD-}"
}

# Makes each write to a file fail, for one command. Only the soft limit could be raised again.
__pg_forbid_writes() {
    __pg_forbidden=1
    \builtin trap '' XFSZ
    \builtin ulimit -S -f 0
}

__pg_allow_writes() {
    [[ -n ${__pg_forbidden-} ]] || \builtin return 0
    __pg_forbidden=
    \builtin ulimit -S -f hard
    \builtin trap - XFSZ
}

# Writes a script that makes another shell like this one.
__pg_save() {
    \builtin set +evx
    __pg_allow_writes
    __pg_names=
    # Lists every variable without a fork, which the process limit might refuse.
    \builtin printf -v __pg_names '"${!%s@}" ' A B C D E F G H I J K L M N O P Q R S T U V W X Y Z \
        a b c d e f g h i j k l m n o p q r s t u v w x y z _
    [[ -n $__pg_names ]] && {
        \builtin printf 'builtin cd %q\n' "${__pg_back:-${PWD-}}"
        \builtin echo 'builtin unset -v $(builtin compgen -e -X "*PWD")'
        \builtin eval "\\builtin set -- $__pg_names"
        for __pg_name; do
            case $__pg_name in
                _ | __pg_* | BASH | BASH_[A-D]* | BASH_EXEC* | BASH_[F-Z]* | BASHOPTS | BASHPID) ;;
                COMP_* | DIRSTACK | EPOCH* | EUID | FUNCNAME | GROUPS | HIST* | LINENO | PIPESTATUS) ;;
                PPID | PS[012] | PWD | RANDOM | SECONDS | SHELLOPTS | SRANDOM | TMOUT | UID) ;;
                *) \builtin declare -p "$__pg_name" ;;
            esac
        done
        \builtin umask -p
        \builtin echo 'builtin shopt -s extglob'
        \builtin declare -f
        \builtin alias -p
        \builtin shopt -p extglob globstar nullglob dotglob failglob nocaseglob expand_aliases
        \builtin shopt -po pipefail nounset noglob noclobber
    } >|"$__pg_state"
}

# Drops the running command and returns to the prompt, as Ctrl-C would.
\builtin trap '[[ -z ${__pg_busy-} ]] || { \builtin trap - INT; \builtin kill -INT $$; }' "$__pg_interrupt"
# A shell that has stepped aside with its job must not overwrite the state of the one after it.
\builtin trap '[[ -e $__pg_state.$$ ]] || __pg_save' EXIT
\builtin unset HISTFILE MAILCHECK
