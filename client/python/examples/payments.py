"""A payment service that pays only what a receipt permits. It never calls the broker. Usage: payments.py KEYS_FILE"""

import json
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from countersign import InvalidReceipt, verify

KEYS = Path(sys.argv[1]).read_text()
# A real service keeps this on disk.
books = sqlite3.connect(":memory:")
books.execute("CREATE TABLE refunds (receipt TEXT PRIMARY KEY, refund TEXT)")


def pay(refund_json: str, token: str) -> tuple[int, str]:
    try:
        receipt = verify(token, "refund", refund_json, KEYS)
        with books:
            books.execute("INSERT INTO refunds VALUES (?, ?)", (receipt.id, refund_json))
    except InvalidReceipt as error:
        return 403, f"refused, as {error}"
    except sqlite3.IntegrityError:
        return 409, "refused, as the receipt has been used"
    refund = json.loads(refund_json, parse_float=str)
    return 200, f"paid {refund['amount']} EUR to {refund['customer']}"


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        status, answer = pay(body, self.headers.get("countersign-receipt", ""))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())


server = HTTPServer(("127.0.0.1", 0), Payments)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
