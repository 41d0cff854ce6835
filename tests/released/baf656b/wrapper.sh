#!/bin/sh
# Written by `keepwarm install @AGENT@` (version 2). `keepwarm uninstall @AGENT@` removes it.
# It starts @AGENT@ through keepwarm or, if keepwarm is gone or broken, just as you typed it.

# The agent is looked up at each start, so it may be upgraded or moved. It gets a PATH without the
# wrappers, so that nothing which it starts can lead back here.
keepwarm_agent='' keepwarm_path='' keepwarm_rest=$PATH:
while [ -n "$keepwarm_rest" ]; do
    keepwarm_folder=${keepwarm_rest%%:*} keepwarm_rest=${keepwarm_rest#*:}
    [ -e "$keepwarm_folder/@RECORD@" ] && continue
    keepwarm_file=${keepwarm_folder:-.}/@AGENT@
    if [ -f "$keepwarm_file" ] && [ -x "$keepwarm_file" ] && ! [ "$keepwarm_file" -ef "$0" ]; then
        keepwarm_agent=${keepwarm_agent:-$keepwarm_file}
    fi
    keepwarm_path=$keepwarm_path:$keepwarm_folder
done
PATH=${keepwarm_path#:}

if [ -z "$keepwarm_agent" ]; then
    echo "@AGENT@: command not found" >&2
    exit 127
fi

# Editors and scripts ask this often, and no agent then talks to a model.
case "$#$*" in 1--version | 1--help | 1-h) exec "$keepwarm_agent" "$@" ;; esac

# What a running agent starts is left alone: a second proxy in line would probe twice.
if ! [ -e "${KEEPWARM_PROXY:-}" ] && ! [ -h "${KEEPWARM_PROXY:-}" ]; then
    # This module loads next to nothing. Once it runs, it sees to it that the agent starts.
    keepwarm_file=@PYTHON@ keepwarm_rest='import keepwarm.launcher.wrapped as wrapped'
    if [ "$("$keepwarm_file" -P -c "$keepwarm_rest; print(2)" </dev/null 2>/dev/null)" = 2 ]; then
        exec "$keepwarm_file" -P -c "$keepwarm_rest; wrapped.main()" "$keepwarm_agent" "$@"
    fi
    # keepwarm may have moved, or be of another version.
    for keepwarm_file in @KEEPWARM@ keepwarm; do
        case $("$keepwarm_file" run --help </dev/null 2>/dev/null) in
            *--fail-open*) exec "$keepwarm_file" run --fail-open -- "$keepwarm_agent" "$@" ;;
        esac
    done
    echo "keepwarm is gone or broken, so @AGENT@ starts without it" >&2
fi
exec "$keepwarm_agent" "$@"
