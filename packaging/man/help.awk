# Turns a program's --help into scdoc. "Word:" on a line of its own starts a section, a line indented
# by two (or by six, for a long option) starts an entry, and a deeper one continues it.

function plain(text) {
    gsub(/[\\*_]/, "\\\\&", text)
    sub(/^[-.#|;`[\]]/, "\\\\&", text)
    return text
}

function entry(text,    term) {
    sub(/^ +/, "", text)
    if (!match(text, /^(-., )?--[a-z0-9-]+( [A-Z][A-Z=:,]*( |$))?/) && !match(text, /^([^ ]+ )+ /)) {
        match(text, /^[^ ]+/)
    }
    term = substr(text, 1, RLENGTH)
    text = substr(text, RLENGTH + 1)
    sub(/ +$/, "", term)
    sub(/^ +/, "", text)
    printf "\n*%s*\n", plain(term)
    if (text != "") {
        print "\t" plain(text)
    }
}

NR == 1 {
    sub(/^Usage: /, "")
    printf "# SYNOPSIS\n\n%s\n\n# DESCRIPTION\n\n", plain($0)
    next
}
/^[A-Z][a-z]+:$/ { printf "\n# %s\n", toupper(substr($0, 1, length($0) - 1)); next }
/^  [^ ]/ || /^      --/ { entry($0); next }
/^ / { sub(/^ +/, ""); print "\t" plain($0); next }
{ print plain($0) }
