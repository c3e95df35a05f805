#compdef pixhist pixhistd
# Zsh completion. The words come from the programs' own help.

local -a program entries
program=(${~words[1]})
if [[ $service == pixhist ]] && ((CURRENT > 2)); then
    program+=($words[2])
fi

if [[ $PREFIX == -* ]]; then
    entries=(${(f)"$($program --help 2>/dev/null |
        sed -nE 's/^  (-., |    )(--[a-z0-9-]+)( [A-Z=]+)? */\2:/p')"})
    _describe option entries
elif [[ $service == pixhistd && $words[CURRENT-1] == (-s|--set) ||
        $words[2] == ctl && " $words[3,CURRENT-1] " == *" set "* ]]; then
    entries=(${(f)"$(${program[1]%d}d --print-config 2>/dev/null |
        awk '/^[a-z]+ = \{/ { group = $1 } /^ +[a-z_]+ = / { print group "." $1 }')"})
    compadd -S = -a entries || _files
elif [[ "$words[2] $words[CURRENT-1]" == (ctl get|record -t|record --topic) ]]; then
    entries=(${(fu)"$($program[1] record --help 2>/dev/null |
        grep -owE 'peaks|points|[a-z]+/[a-z]+')"})
    compadd -a entries
else
    if ((CURRENT == $#program + 1)); then
        entries=(${(f)"$($program --help 2>/dev/null |
            sed -nE '/^Commands:/,/^$/s/^  ([a-z][a-z0-9-]*) */\1:/p')"})
    fi
    _describe command entries || _files
fi
