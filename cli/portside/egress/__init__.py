"""The egress proxy. All of a sandbox's traffic leaves through it: it refuses unlisted hosts and injects secrets.

A host is refused in `enforcer.py`, by `PolicyEnforcer.admit`. An allowed name that resolves to a private address is
refused in `resolver.py`. A forbidden call to an allowed host is refused in `guard.py`.

- policy: everything that the proxy enforces for one sandbox. `portside.launch` builds it, and `policy.py` defines it.
- host rule: an entry of the allowlist. Like a credential or a guard, it has an owner, such as a channel or the model.
- placeholder: the fake token that the agent holds in place of a secret.
- slot: a place in a request to one host, such as a header, where a placeholder is replaced by its secret.
- guard: the rules for which calls and fields may be sent to a provider (`guard_rules.py`).
- alias: a path `/via/NAME` on the proxy itself that stands for another origin.
- event: a refusal, a failure or a provider's reply that the proxy records for `status` and `doctor` (`events.py`).

`proxy.py` runs the proxy in a thread, and `daemon.py` runs that in a container. A request passes through:

1. `listener.py` accepts the connection, and reads any CONNECT.
2. `enforcer.py` allows or refuses the host. A CONNECT that needs no decryption goes to `tunnel.py`, and then to step 7.
3. `server.py` decrypts and parses HTTP, and `route.py` finds each request's destination, which step 2 checks again.
4. `forward.py` takes the request through the remaining steps.
5. `inject.py` replaces placeholders with secrets, and `logins.py` or `refresh_tokens.py` supplies the newest token.
6. `guard.py` checks the credentials, the path, and the body that `bodies.py` reads. `read_only.py` refuses a write.
7. `upstream.py` connects, to an address that `resolver.py` has checked or through the user's own proxy.
8. `reply.py` or `websocket.py` relays the reply, and `scrub.py` turns any secret in it back into its placeholder.

These parts read the calls and replies as they pass:

- spending: `usage_meter.py` counts a call's tokens, `usage_ledger.py` prices them, and `budget.py` enforces a cap.
- chat: `invite_scan.py` finds an invite's code, `answers.py` the owner's approval, and `group_tracking.py` the groups.
- history: `activity.py` counts calls in the journal, and `model_calls.py` records how each call to a model ended.
"""
