# shellcheck shell=bash
# Completion for bash. `tallis complete` knows the commands.

_tallis() {
    local typed=${COMP_WORDS[COMP_CWORD]} line
    [[ $typed != = ]] || typed= # just after --option=
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :files) compopt -o default ;;
        :commands) mapfile -t COMPREPLY < <(compgen -c -- "$typed") && compopt -o default ;;
        *) COMPREPLY+=("${line%%:*}") ;;
        esac
    done < <("$1" complete -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$typed" 2>/dev/null)
}

complete -F _tallis tallis
