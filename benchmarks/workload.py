"""The request that every contender gets."""

import json

PATH = "/payments/"
BODY = json.dumps({"account": "NL91ABNA0417164300", "amount": 12500, "currency": "EUR"}).encode()
TOKENS = [f"Token {number}" for number in range(100)]
