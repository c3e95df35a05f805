# shellcheck shell=bash
# Bash completion for pixhist and pixhistd. The words come from the programs' own help.

_pixhist_options() {
    "$@" --help 2>/dev/null | sed -nE 's/^  (-., |    )(--[a-z0-9-]+).*/\2/p'
}

# The first words of the lines under "Commands:".
_pixhist_commands() {
    "$@" --help 2>/dev/null | sed -nE '/^Commands:/,/^$/s/^  ([a-z][a-z0-9-]*).*/\1/p'
}

_pixhist_settings() {
    "${1%d}d" --print-config 2>/dev/null |
        awk '/^[a-z]+ = \{/ { group = $1 } /^ +[a-z_]+ = / { print group "." $1 "=" }'
}

_pixhist_topics() {
    "$1" record --help 2>/dev/null | grep -owE 'peaks|points|[a-z]+/[a-z]+' | sort -u
}

_pixhist() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 words=
    local command=("$program" "${COMP_WORDS[1]}")
    if [[ $program == *pixhistd ]] || ((COMP_CWORD == 1)); then
        command=("$program")
    fi

    if [[ $word == -* ]]; then
        words=$(_pixhist_options "${command[@]}")
        [[ $words ]] || words="--help --version"
    elif [[ $program == *pixhistd && $previous =~ ^(-s|--set)$ ]] ||
        [[ ${command[1]-} == ctl && " ${COMP_WORDS[*]:2:COMP_CWORD-2} " == *" set "* ]]; then
        words=$(_pixhist_settings "$program")
        compopt -o nospace 2>/dev/null
    elif [[ "${command[1]-} $previous" =~ ^(ctl get|record -t|record --topic)$ ]]; then
        words=$(_pixhist_topics "$program")
    elif ((COMP_CWORD == ${#command[@]})); then
        words=$(_pixhist_commands "${command[@]}")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _pixhist pixhist pixhistd
