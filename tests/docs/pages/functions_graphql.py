import pytest
import strawberry
from django.urls import path
from payments.models import Payment
from payments.schema import Mutation
from strawberry.django.views import GraphQLView


@strawberry.type
class Query:
    version: int = 1


urlpatterns = [path("", GraphQLView.as_view(schema=strawberry.Schema(Query, Mutation)))]

pytestmark = pytest.mark.urls(__name__)


@pytest.fixture
def pay(admin_client):
    def pay(amount, client=admin_client):
        query = f'mutation {{ pay(key: "k", amount: {amount}) }}'
        return client.post("/", {"query": query}, content_type="application/json").json()

    return pay


def test_a_mutation_takes_effect_once(pay, client):
    assert pay(5) == pay(5) == {"data": {"pay": Payment.objects.get().pk}}
    assert "already used" in pay(6)["errors"][0]["message"]
    assert pay(5, client)["data"] is None


def test_a_resolvers_exception_leaves_nothing_and_is_not_replayed(pay):
    assert "over your limit" in pay(5000)["errors"][0]["message"]
    assert pay(5)["data"]["pay"] == Payment.objects.get().pk
