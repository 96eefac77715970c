"""Finds the command that a command line names, among ours, the tables and those of plugins."""

from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from typer.core import TyperGroup

from stepscope.cli.conversions import spare_conversions
from stepscope.support.wording import printable


class CommandsAndTables(TyperGroup):
    """The group of commands, in which each table's name is a command too."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        # Finding a table loads the plugins, and that comes before its flags are parsed.
        own = takewhile(lambda one: one != "--", args)
        words = [
            word for one in own for word in (one.split("=", 1) if one.startswith("--") else [one])
        ]
        for wanted in ("--plugin", "--disable-plugin"):
            ctx.meta[wanted] = [value for flag, value in pairwise(words) if flag == wanted]
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        spare_conversions(self.get_params(ctx))
        # `--plugin` may also come first, since it can add the command that follows it.
        early: list[str] = []
        while args and args[0].partition("=")[0] == "--plugin":
            count = 1 if "=" in args[0] else 2
            early, args = early + args[:count], args[count:]
        if args[:1] == ["sql"]:  # a query that begins with a comment is no flag
            args = [f" {one}" if one.startswith("--") and "\n" in one else one for one in args]
        is_named = bool(args) and not args[0].startswith("-")
        return super().parse_args(ctx, [args[0], *early, *args[1:]] if is_named else args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error repeats arguments, which a glob may have filled with any file's name.
            if isinstance(message := getattr(error, "message", None), str):
                error.message = printable(message)  # type: ignore[attr-defined]
            raise

    def list_commands(self, ctx: Any) -> list[str]:
        """Offer the tables to a shell that completes a word. The help lists them in its text."""
        if not ctx.resilient_parsing:
            return super().list_commands(ctx)
        from stepscope.cli.declared_commands import names_of_commands

        return list(dict.fromkeys([*super().list_commands(ctx), *names_of_commands()]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        command = super().get_command(ctx, cmd_name) or self._declared_command(ctx, cmd_name)
        if command:
            spare_conversions(command.get_params(ctx))
        return command

    def _declared_command(self, ctx: Any, cmd_name: str) -> Any:
        from stepscope.cli.declared_commands import command_named, names_of_commands

        if ctx.resilient_parsing:  # the shell is completing a word, which must run no plugin file
            is_known = cmd_name in names_of_commands()
            return command_named(cmd_name, [], [], ctx.fail) if is_known else None
        files = list(map(Path, ctx.meta.get("--plugin", [])))
        return command_named(cmd_name, files, ctx.meta.get("--disable-plugin", []), ctx.fail)
