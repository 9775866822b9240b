"""Write a checkpoint file in Aletheia Token Guard's format, with Python's own
sqlite3, json and hmac: python3 python_db.py FILE [early]

An early file has no integrity column. The key is "clé secrète".
"""
import hashlib, hmac, json, sqlite3, sys

early = sys.argv[2:] == ["early"]
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA page_size = 1024")
db.execute("PRAGMA journal_mode = WAL")
db.execute(f"""CREATE TABLE checkpoints (id INTEGER PRIMARY KEY AUTOINCREMENT,
    work_id TEXT NOT NULL, platform TEXT, status TEXT NOT NULL, data TEXT NOT NULL, meta TEXT,
    token_snapshot TEXT, {"" if early else "integrity TEXT,"} created_at TEXT NOT NULL, updated_at TEXT NOT NULL)""")
times = (f"2026-08-01T09:30:{second:02}.123456+00:00" for second in range(60))


def retire(work, status, now):
    db.execute("UPDATE checkpoints SET status = ?, updated_at = ? WHERE work_id = ? AND status = 'in_progress'", (status, now, work))


def save(work, platform, *objects, ascii=True):
    now = next(times)
    data, meta, snapshot = (None if o is None else json.dumps(o, separators=(",", ":"), ensure_ascii=ascii) for o in objects)
    row = dict(work_id=work, platform=platform, status="in_progress", created_at=now, data=data, meta=meta, token_snapshot=snapshot)
    if not early:
        message = "|".join("N" if v is None else f"S{len(v.encode())}:{v}" for v in row.values())
        row["integrity"] = hmac.new("clé secrète".encode(), message.encode(), hashlib.sha256).hexdigest()
    row["updated_at"] = now
    retire(work, "superseded", now)
    db.execute(f"INSERT INTO checkpoints ({','.join(row)}) VALUES ({','.join('?' * len(row))})", list(row.values()))


save("report", "openai", {"step": 1}, None, None)
save("report", "openai", {"z": 2**70, "a": 1.0, "text": "é😀\ud800"}, {"receipt_hash": "ab"}, {"remaining_tokens": 5})
save("finished", None, {"text": "é|N"}, {}, None, ascii=False)
retire("finished", "done", next(times))
save("floats", "", {"loss": float("nan"), "range": [float("-inf"), float("inf")], "say": 'a "NaN" NaN'}, None, None)
db.commit()
db.close()
