"""A DNS query in the sandbox: it is dropped, or gets a reply that repeats it and cannot be taken for a query."""

from portside.engines.guest import dns

HEADER = bytes.fromhex("123401000001000000000000")
SEEDS = [HEADER + b"\x02Db\x04test\x00\x00\x01\x00\x01", HEADER + b"\x01a\xc0\x0c\x00\x1c\x00\x01"]


def feed(data):
    if query := dns.parse_query(data):
        assert data[12:].startswith(query.question)
        for code, address in ((dns.NO_SUCH_NAME, ""), (dns.NO_ERROR, "127.0.0.2")):
            reply = dns.build_reply(query, code, address)
            assert reply[:2] == data[:2] and reply[3] & 15 == code and reply[12:].startswith(query.question)
            assert len(reply) <= len(data) + 16 and dns.parse_query(reply) is None
