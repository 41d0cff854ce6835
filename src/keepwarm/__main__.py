import sys

from keepwarm.system import write_utf8


def main() -> None:
    write_utf8()
    # Agents run a status line every second, and importing click would double its time.
    if sys.argv[1:] == ["status", "--line"]:
        from keepwarm.control.hook import status_line

        print(status_line())
    else:
        from keepwarm.cli import main as command_line

        # click would expand %VAR%, ~ and globs on Windows, even inside an agent's prompt.
        command_line(prog_name="keepwarm", windows_expand_args=False)


if __name__ == "__main__":
    main()
