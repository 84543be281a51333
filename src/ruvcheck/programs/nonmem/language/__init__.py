"""From NM-TRAN and PREDPP to the IR."""
