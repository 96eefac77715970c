"""Writes a simulated Nsight Systems export, with only the tables and columns that it needs."""

import sqlite3
from collections import defaultdict
from contextlib import closing

PID = 111


def global_id(pid, tid=0):
    return (1 << 48) + (pid << 24) + tid


class NsightFile:
    def __init__(self, path):
        self.path = path
        self.tables = defaultdict(list)
        self._strings = {}

    def string(self, text):
        return self._strings.setdefault(text, len(self._strings) + 1)

    def add(self, table, **row):
        self.tables[table].append(row)

    def range(self, text, start, end, *, pid=PID, tid=1, kind=59, **more):
        place = {"start": start, "end": end, "globalTid": global_id(pid, tid)}
        self.add("NVTX_EVENTS", text=text, eventType=kind, **place, **more)

    def call(self, name, start, end, id, *, pid=PID, tid=1, **more):
        place = {"start": start, "end": end, "globalTid": global_id(pid, tid)}
        self.add(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            nameId=self.string(name),
            correlationId=id,
            **place,
            **more,
        )

    def on_device(self, kind, start, end, id=None, *, pid=PID, device=0, stream=7, **more):
        place = {
            "globalPid": global_id(pid),
            "deviceId": device,
            "streamId": stream,
            "contextId": 1,
        }
        self.add(
            f"CUPTI_ACTIVITY_KIND_{kind}", start=start, end=end, correlationId=id, **place, **more
        )

    def kernel(self, name, start, end, id=None, **more):
        self.on_device("KERNEL", start, end, id, demangledName=self.string(name), **more)

    def write(self):
        strings = [{"id": id, "value": text} for text, id in self._strings.items()]
        with closing(sqlite3.connect(self.path)) as connection, connection:
            for table, rows in {
                "StringIds": strings or [{"id": 0, "value": ""}],
                **self.tables,
            }.items():
                columns = list({column: None for row in rows for column in row})
                connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                connection.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                    [[row.get(column) for column in columns] for row in rows],
                )
        return self.path
