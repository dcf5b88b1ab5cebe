"""One request in four goes to the path in FAULT. The rest go to innocent routes."""

import os
import random

from locust import FastHttpUser, task


class Visitor(FastHttpUser):
    @task(2)
    def home(self) -> None:
        self.client.get("/")

    @task
    def book(self) -> None:
        self.client.get(f"/books/{random.randint(2, 999)}", name="/books/{id}")

    @task
    def fault(self) -> None:
        self.client.get(os.environ["FAULT"].format(id=random.randint(2, 999)), name="the fault")
