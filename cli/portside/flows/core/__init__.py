"""What every flow needs: its context, its inputs, a transaction on a sandbox, host checks and waiting."""
