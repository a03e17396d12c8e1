from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.db.models import QuerySet
from django.http import HttpRequest

from accounts.models import Company, User
from django_idempotency.models import IdempotencyKey


@admin.register(Company)
class CompanyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    actions = ["erase_responses"]

    @admin.action(description="Erase the responses stored for retries", permissions=["delete"])
    def erase_responses(self, request: HttpRequest, companies: QuerySet[Company]) -> None:
        for company in companies:
            erased, left = IdempotencyKey.objects.for_scope(company).erase()
            self.message_user(request, f"{company}: erased {erased}, and left {left} halfway.")


admin.site.register(
    User,
    UserAdmin,
    fieldsets=[*(UserAdmin.fieldsets or []), ("Company", {"fields": ["company"]})],
)
