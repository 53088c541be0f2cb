"""`plan.explain()`. `facts` and `findings` know the plan, `page` words it, and `terminal` and `notebook` draw that."""
