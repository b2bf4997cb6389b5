"""The examples at the foot of each command's help."""

_EXAMPLES = """\
noeta demo
noeta run "What is in this folder?"
noeta run --app app.py --agent desk --json "Refund order 7"
noeta run --unattended --output-schema summary.json - < notes.txt
noeta run --config '{"budget": {"tokens": 50000}}' "Sum up these files"
noeta chat
noeta chat --config '{"max_turns": 20}'
noeta chat --app app.py --task 3fa8
noeta tasks
noeta tasks --status waiting --status failed --agent desk
noeta tasks --blocked
noeta tasks --label customer=c41 --since 2d --text kettle
noeta tasks --limit 0 --json
noeta show 3fa8
noeta show 3fa8 --json
noeta events 3fa8 --follow
noeta events 3fa8 --after 20 --json
noeta send 3fa8 "And order 8?" --wait
noeta send 3fa8 "Use the staging database" --now
noeta signal 3fa8 payment '{"cents": 1250}'
noeta signal 3fa8 config '{"max_turns": 20}'
noeta fork 3fa8 "Try another way"
noeta fork 3fa8 --through 12
noeta cancel 3fa8 --reason "No longer needed"
noeta cancel 3fa8 --turn-only
noeta cancel 3fa8 --force
noeta cancel --label customer=c41
noeta resume 3fa8
noeta resume 3fa8 --reuse
noeta retry 3fa8
noeta retry 3fa8 --wait
noeta retry --agent desk --since 2h
noeta resolve 3fa8 call_7 --note "The refund is in the ledger"
noeta resolve 3fa8 charge --not-happened
noeta resolve 3fa8 charge --happened --result '{"receipt": "r_81"}'
noeta dismiss 3fa8 --note "Refunded by hand"
noeta schedule add digest "0 9 * * MON-FRI" "Sum up yesterday" --agent desk
noeta schedule list
noeta schedule pause digest
noeta schedule resume digest
noeta schedule delete digest
noeta limit set --model openai:gpt-5 --tpm 2000000 --rpm 5000
noeta limit set --agent desk --per tenant --concurrency 4
noeta limit list
noeta limit delete --agent desk --per tenant
noeta pending
noeta pending 3fa8 --json
noeta approve 3fa8
noeta approve 3fa8 --always
noeta approve 3fa8 --arguments '{"cents": 4000}'
noeta deny 3fa8 --message "Refund half of it"
noeta answer 3fa8 Large "Ham, Egg"
noeta usage 3fa8
noeta usage --by customer --since 30d
noeta budget 3fa8 --usd 5
noeta budget 3fa8 --tokens 2000000
noeta export --output everything.jsonl
noeta export 3fa8 > tree.jsonl
noeta import everything.jsonl
noeta import log.jsonl --id order-7
noeta backup copy.db
noeta delete 3fa8
noeta delete --label customer=c41 --dry-run
noeta serve
noeta serve app.py --retain 30d
noeta store --listen 127.0.0.1:7470
noeta store --db postgresql://localhost/noeta
noeta runner app.py
noeta runner app.py --processes 4
noeta runner app.py --queue reports --concurrency 8
noeta runners
noeta runners --all --json
noeta console
noeta console --store noeta.example.com:7470 --url https://noeta.example.com
noeta check app.py
noeta check app.py --queue reports --json
noeta verify
noeta verify 3fa8 --repair
noeta token
noeta token create dashboard --role read
noeta token list
noeta token revoke dashboard
noeta webhook add https://example.com/noeta
noeta webhook add https://example.com/noeta --event request.opened
noeta webhook list
noeta webhook remove wh_5d41402abc4b2a76b9719d91
"""
_FIRST_STEPS = ["noeta demo", 'noeta run "What is in this folder?"', "noeta tasks", "noeta show 3fa8"]


def epilog(command: str) -> str:
    """Return the examples for a command such as `tasks` or `token list`.

    An empty name means `noeta` itself.
    """
    own = [line for line in _EXAMPLES.splitlines() if f"{line} ".startswith(f"noeta {command} ")]
    return "\n".join(["Examples:", *(f"  {line}" for line in (own if command else _FIRST_STEPS))])
