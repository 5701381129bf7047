"""The lowering of every operator. The provider imports each module that is here."""
