# Fills a manual page's template from the file named by `text`, which is a tool's --help or the
# settings' page in Markdown. A line of the template may be:
#
#     @SYNOPSIS@   the help's usage lines
#     @HELP@       the rest of it
#     @MARKDOWN@   the page, without its title

function roff(line,    parts, count, i, result) {
    count = split(line, parts, "\\")
    result = parts[1]
    for (i = 2; i <= count; i++)
        result = result "\\e" parts[i]
    gsub(/-/, "\\-", result)
    gsub(/\^/, "\\(ha", result)
    gsub(/'/, "\\(aq", result)
    return result ~ /^\./ ? "\\&" result : result
}

function trim(line) {
    gsub(/^ +| +$/, "", line)
    return line
}

# Two spaces part a term from its meaning.
function help_entry(line) {
    line = trim(line)
    if (match(line, /  +/))
        print ".TP\n\\fB" roff(substr(line, 1, RSTART - 1)) "\\fR\n" roff(substr(line, RSTART + RLENGTH))
    else
        print ".TP\n\\fB" roff(line) "\\fR"
}

function synopsis_length(    count) {
    for (count = 1; lines[count + 1] ~ /^       [^ ]/; count++)
        continue
    return count
}

function synopsis(    i, line) {
    for (i = 1; i <= synopsis_length(); i++) {
        line = lines[i]
        sub(/^[Uu]sage:/, "", line)
        help_entry(line)
    }
}

function help(    i, line, in_prose) {
    for (i = synopsis_length() + 1; i <= line_count; i++) {
        line = lines[i]
        if (line ~ /^[^ ].*:$/) {
            print ".SS " roff(substr(line, 1, length(line) - 1))
        } else if (line ~ /^ +-/ && line !~ /^        / || line ~ /^  [^ ]/) {
            help_entry(line)
        } else if (line != "") {
            if (line ~ /^[^ ]/ && !in_prose)
                print ".PP"
            print roff(trim(line))
        }
        in_prose = line ~ /^[^ ]/
    }
}

# Code is set in bold, and a link is its words.
function inline(line,    parts, count, i, result) {
    while (match(line, /\[[^]]*\]\([^)]*\)/)) {
        split(substr(line, RSTART + 1), parts, "]")
        line = substr(line, 1, RSTART - 1) parts[1] substr(line, RSTART + RLENGTH)
    }
    count = split(roff(trim(line)), parts, "`")
    for (i = 1; i <= count; i++)
        result = result (i % 2 ? parts[i] : "\\fB" parts[i] "\\fR")
    return result
}

# The first cell is the term. Its meaning comes next, and then other cells under their headings.
function table_row(line, headings,    cells, last, i) {
    last = split(line, cells, "|") - 1
    print ".TP\n" inline(cells[2])
    if (last == 3 || headings[last] ~ /Meaning/)
        print inline(cells[last--])
    for (i = 3; i <= last; i++) {
        if (trim(cells[i]) != "")
            print ".br\n" inline(headings[i]) ": " inline(cells[i])
    }
}

function markdown(    i, line, headings, in_code, in_paragraph) {
    for (i = 1; i <= line_count; i++) {
        line = lines[i]
        if (line ~ /^```/) {
            in_code = !in_code
            print in_code ? ".IP\n.EX" : ".EE"
        } else if (in_code) {
            print roff(line)
        } else if (line ~ /^(<!--|# |\|-|$)/) {
            in_paragraph = 0
        } else if (sub(/^#+ /, "", line)) {
            print ".SS " inline(line)
        } else if (lines[i + 1] ~ /^\|-/) {
            split(line, headings, "|")
        } else if (line ~ /^\|/) {
            table_row(line, headings)
        } else if (match(line, /^([0-9]+\.|-) /)) {
            print ".IP " roff(substr(line, 1, RLENGTH)) "4\n" inline(substr(line, RLENGTH + 1))
            in_paragraph = 1
        } else {
            print (in_paragraph++ ? "" : ".PP\n") inline(line)
        }
    }
}

BEGIN {
    while ((getline line < text) > 0)
        lines[++line_count] = line
}

$0 == "@SYNOPSIS@" { synopsis(); next }
$0 == "@HELP@" { help(); next }
$0 == "@MARKDOWN@" { markdown(); next }
{ sub(/@VERSION@/, version); print }
