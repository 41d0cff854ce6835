import sys


def main() -> None:
    # Agents run a status line every second, and importing click would double its time.
    if sys.argv[1:] == ["status", "--line"]:
        from keepwarm.control.hook import status_line

        print(status_line())
    else:
        from keepwarm.cli import main as command_line

        command_line(prog_name="keepwarm")


if __name__ == "__main__":
    main()
